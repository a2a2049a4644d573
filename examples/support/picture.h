// Just enough drawing for a sheet of labelled images.
#pragma once

#include <taper/tensor/tensor.h>

#include <string_view>

/// Each part is from 0 to 1.
struct Colour {
  double red = 1, green = 1, blue = 1;
};

/// Black at first. Positions are of top left corners, in pixels.
class Picture {
 public:
  Picture(int64_t width, int64_t height);

  /// Draws a matrix of values from 0 to 255, each as a square of `zoom` pixels.
  void draw(const taper::Tensor& brightness, int64_t x, int64_t y, int64_t zoom,
            Colour colour = {});
  /// Writes in capitals, each 12 pixels wide and 14 high.
  void write(std::string_view text, int64_t x, int64_t y, Colour colour = {});
  /// Writes a PNG file.
  void save(const std::string& path) const;

 private:
  taper::Tensor pixels_;
};
