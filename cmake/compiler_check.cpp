// Compiles only with a compiler that can build Wayra.
#if defined(__clang__) ? __clang_major__ < 16 : __GNUC__ < 12
#error "Wayra needs GCC 12, Clang 16 or later"
#endif

#include <version>

#if defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE < 12
#error "Wayra needs the standard library of GCC 12 or later"
#endif

int main() {}
