// Trains a classifier on Fashion-MNIST, then draws the training images with the largest gradients.
// Those are the ones that the model most disagrees with: odd garments, and doubtful labels.
//
//   fashion_mnist [folder for the picture] [device]
#include <taper/taper.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>

#include "support/fashion_data.h"
#include "support/picture.h"

using namespace taper;

namespace {

constexpr int64_t kEpochs = 5, kBatch = 200, kRows = 3, kColumns = 8;
constexpr double kPeakRate = 5e-3;

Tensor pixels(const Tensor& images) { return images.flatten(-2) / 255.0 - 0.25; }

// Copies between the host and a device so far.
int64_t transfers(Device device) {
  if (device.type != DeviceType::kXpu) return 0;
  const xpu::Statistics counts = xpu::statistics(device.index);
  return counts.uploads + counts.downloads;
}

void train(const nn::Module& model, const FashionData& data) {
  optim::AdamW optimizer(model.parameters());
  const Device device = data.images.device();
  const Tensor total_loss = zeros({}, {.device = device});
  // Forward, backward and the update become one fused program.
  const auto step = compile([&](const Tensor& batch) {
    const Tensor loss = cross_entropy(model(pixels(data.images[batch])), data.labels[batch]);
    loss.backward();
    optimizer.step();
    optimizer.zero_grad();
    total_loss += loss.detach();
  });

  const int64_t steps = data.labels.size(0).concrete() / kBatch;
  int64_t transfers_in_steps = 0;
  for (int64_t epoch = 0; epoch < kEpochs; ++epoch) {
    const Tensor order = randperm(data.labels.size(0)).to(device);
    total_loss.zero_();
    for (int64_t done = 0; done < steps;) {
      const int64_t before = transfers(device);
      optimizer.set_lr(kPeakRate *
                       (1 - static_cast<double>(epoch * steps + done) / (kEpochs * steps)));
      step(order.narrow(0, done * kBatch, kBatch));
      transfers_in_steps += transfers(device) - before;
      if (++done % 50 != 0) continue;
      std::printf("\repoch %ld/%ld  step %3ld/%ld  loss %.3f", epoch + 1, kEpochs, done, steps,
                  total_loss.item<double>() / done);
      std::fflush(stdout);
    }
    std::printf("\n");
  }
  if (!device.is_cpu()) std::printf("%ld host transfers inside the steps\n", transfers_in_steps);
}

Tensor predict(const nn::Module& model, const Tensor& images) {
  const NoGrad no_grad;
  return model(pixels(images)).argmax(-1);
}

// The norm of each example's own gradient, over all the weights.
Tensor gradient_norms(const nn::Module& model, const FashionData& data) {
  const auto loss = [&](const nn::NamedTensors& weights, const Tensor& image, const Tensor& label) {
    return cross_entropy(nn::functional_call(model, weights, pixels(image)), label);
  };
  const nn::NamedTensors weights = model.state_dict();
  const auto norms_of = compile([&](const Tensor& images, const Tensor& labels) {
    const auto gradients =
        vmap(grad(loss), {.in_dims = {std::nullopt, 0, 0}})(weights, images, labels);
    Tensors squares;
    for (const auto& [name, gradient] : gradients)
      squares.push_back(gradient.square().flatten(1).sum(1));
    return stack(squares).sum(0).sqrt();
  });

  const Tensors images = split(data.images, kBatch), labels = split(data.labels, kBatch);
  Tensors norms;
  for (std::size_t i = 0; i < images.size(); ++i) {
    norms.push_back(norms_of(images[i], labels[i]));
    if (norms.size() % 20 != 0) continue;
    std::printf("\rper-example gradients %ld/%ld", norms.size() * kBatch,
                data.labels.size(0).concrete());
    std::fflush(stdout);
  }
  std::printf("\n");
  return cat(norms);
}

Picture contact_sheet(const Tensor& images, const Tensor& labels, const Tensor& guesses) {
  constexpr Colour kOrange = {1, 0.65, 0.2};
  Picture picture(16 + kColumns * 128, 48 + kRows * 172);
  picture.write("Largest gradients: the label", 16, 16);
  picture.write("and what the model sees", 364, 16, kOrange);
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    const int64_t x = 16 + i % kColumns * 128, y = 48 + i / kColumns * 172;
    picture.draw(images[i], x, y, 4);
    picture.write(kGarments[labels[i].item<int>()], x, y + 118);
    picture.write(kGarments[guesses[i].item<int>()], x, y + 138, kOrange);
  }
  return picture;
}

}  // namespace

int main(int count, char** arguments) try {
  const auto start = std::chrono::steady_clock::now();
  const std::filesystem::path folder = count > 1 ? arguments[1] : "build";
  const Device device = count > 2 ? arguments[2] : "cpu";
  std::filesystem::create_directories(folder);
  std::printf("Fashion-MNIST, by Xiao, Rasul and Vollgraf (Zalando Research), on %s\n",
              to_string(device).c_str());
  const FashionData training = load_fashion("train", device), test = load_fashion("t10k", device);

  manual_seed(0);
  const nn::Sequential model(nn::Linear(28 * 28, 128), nn::ReLU(), nn::Linear(128, 10));
  model.to(device);
  train(model, training);
  const Tensor is_right = predict(model, test.images) == test.labels;
  std::printf("test accuracy %.1f%%\n", 100 * is_right.to(float32).mean().item<double>());

  const Tensor hardest = topk(gradient_norms(model, training), kRows * kColumns).indices;
  const Tensor images = training.images[hardest];
  const std::string path = folder / "largest_gradients.png";
  contact_sheet(images, training.labels[hardest], predict(model, images)).save(path);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::printf("wrote %s, %.1f s in all\n", path.c_str(), elapsed.count());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
