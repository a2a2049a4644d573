// Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT licence).
#pragma once

#include <taper/tensor/tensor.h>

/// The classes, by label.
inline constexpr const char* kGarments[] = {"T-shirt", "Trouser", "Pullover", "Dress", "Coat",
                                            "Sandal",  "Shirt",   "Sneaker",  "Bag",   "Boot"};

/// uint8 images of [count, 28, 28], and int64 labels.
struct FashionData {
  taper::Tensor images, labels;
};

/// Reads "train" or "t10k" from the folder in FASHION_MNIST, or from Debian's package.
FashionData load_fashion(const std::string& part, taper::Device device);
