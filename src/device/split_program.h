#pragma once

#include <functional>
#include <memory>

#include "device/group_buffer.h"

namespace wayra {

// Says where a step runs. `nearest` holds most of its data, and may be null.
using ChooseMember = std::function<Member&(const Step& step, Member* nearest)>;

// Cuts a program over GroupBuffers into a program for each run of steps on one member, with copies between them.
std::unique_ptr<Executable> compile_split(const Program& program, const ChooseMember& choose);

// The member that holds most of a step's data that is not temporary, or null.
Member* main_home(const Step& step);

}  // namespace wayra
