// Scores two inputs against four classes with a quantized matrix. Usage: classify [DEVICE]

#include <wayra/wayra.h>

#include <cstdio>

int main(int argc, char** argv) try {
  constexpr int kFeatures = 256;
  constexpr int kClasses = 4;
  std::vector<float> weights(kFeatures * kClasses);  // class c looks at every fourth feature, from c on
  for (int i = 0; i < kFeatures * kClasses; ++i) weights[i] = i % kClasses == i / kFeatures ? 0.02F : 0;
  std::vector<float> inputs(kFeatures * 2);
  for (int i = 0; i < kFeatures; i += kClasses) inputs[i + 3] = inputs[kFeatures + i + 1] = 5;

  const wayra::Context context(argc > 1 ? argv[1] : "");
  wayra::Computation work(context);
  const wayra::Tensor w = work.use(context.weight(wayra::Type::Q8_0, {kFeatures, kClasses}, weights));
  const wayra::Tensor x = work.use(context.array(wayra::Type::F32, {kFeatures, 2}, inputs));
  const wayra::Tensor odds = softmax(matmul(w, rms_norm(x, 1e-5F)));
  const wayra::Tensor best = argmax(odds);
  work.run({odds, best});

  for (int row = 0; row < 2; ++row) {
    const int chosen = work.read_integers(best)[row];
    std::printf("input %d: class %d, probability %.2f\n", row, chosen, work.read(odds)[row * kClasses + chosen]);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
