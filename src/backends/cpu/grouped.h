#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/job.h"
#include "backends/cpu/rows.h"
#include "backends/cpu/weight.h"
#include "device/program.h"

namespace wayra::cpu {

// Multiplies rows of activations by weights, on all threads. One pass converts the activations. A second multiplies
// strips of the weights' rows, each finished while it is in cache. It uses the workers' own and shared memory.
class GroupedProducts {
 public:
  // As in step::Linear, but a weight may be a stack, with a bias for each matrix.
  struct Form {
    std::vector<step::Linear::Projection> projections;
    std::optional<step::ScaledNorm> norm;
    std::optional<op::Unary::Kind> activation;
    bool gated = false;  // two projections give one output
    int64_t input_stride = 1, output_stride = 1;
  };

  struct Token {
    int64_t matrix;
    const float* input;
    std::array<float*, 3> outputs;
    const float* residual = nullptr;
  };

  GroupedProducts(const Form& form, Phase phase, Workers& workers);

  // Sets the work of the runs that follow. Tokens with the same matrix share each pass over it.
  void assign(const std::vector<Token>& tokens);
  void run();

 private:
  struct Source {
    Weight* weight;
    Product product;
    const float* bias;
    size_t token_bytes;
    size_t converter;  // the first source of its type, whose inputs it uses
    size_t inputs_offset = 0;
  };

  // Adjacent tokens of one matrix.
  struct Group {
    int64_t first = 0;
    int count = 0;
  };

  struct Task {
    Group group;
    size_t output;
    int64_t first_row, end_row;
  };

  void sort_by_matrix(const std::vector<Token>& tokens);
  void plan_tasks();
  std::byte* inputs(const Source& source, const Group& group) const;
  void prepare(int64_t index, float* spare) const;
  void compute(const Task& task, float* sums) const;
  void finish_strip(const Task& task, int64_t row, int rows, Epilogue epilogue, float* sums) const;

  Form form_;
  Workers& workers_;
  int64_t length_;
  std::vector<Source> sources_;
  std::vector<Token> tokens_;
  std::vector<Group> groups_;  // of each token
  std::vector<int64_t> starts_;
  std::vector<Task> tasks_;
};

}  // namespace wayra::cpu
