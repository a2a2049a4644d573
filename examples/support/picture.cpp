#include "picture.h"

#include <png.h>
#include <taper/ops/factories.h>

#include <cctype>
#include <stdexcept>

namespace {

// Each glyph is seven rows of five bits, from the top left.
constexpr std::string_view kCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ-:";
constexpr uint64_t kGlyphs[] = {
    0x3a31fc631, 0x7a31f463e, 0x3a308422e, 0x7a318c63e, 0x7e10f421f, 0x7e10f4210, 0x3a30bc62e,
    0x4631fc631, 0x38842108e, 0x4210862e,  0x4654c5251, 0x42108421f, 0x4775ac631, 0x4739ace71,
    0x3a318c62e, 0x7a31f4210, 0x3a318d64d, 0x7a31f5251, 0x3e107043e, 0x7c8421084, 0x46318c62e,
    0x46318a944, 0x4631ad771, 0x462a22a31, 0x462a21084, 0x7c222221f, 0x70000,     0x8401080};
constexpr int kGlyphWidth = 5, kGlyphHeight = 7, kTextZoom = 2;

taper::Tensor enlarged(const taper::Tensor& image, int64_t zoom) {
  const taper::Size height = image.size(0), width = image.size(1);
  return image.reshape({height, 1, width, 1})
      .expand({height, zoom, width, zoom})
      .reshape({height * zoom, width * zoom});
}

}  // namespace

Picture::Picture(int64_t width, int64_t height)
    : pixels_(taper::zeros({height, width, 3}, {.dtype = taper::uint8})) {}

void Picture::draw(const taper::Tensor& brightness, int64_t x, int64_t y, int64_t zoom,
                   Colour colour) {
  const taper::Tensor large = enlarged(brightness.to(taper::Device()).to(taper::float32), zoom)
                                  .unsqueeze(2)
                                  .expand({-1, -1, 3})
                                  .clone();
  large.mul_(taper::tensor({colour.red, colour.green, colour.blue}));
  pixels_.narrow(0, y, large.size(0)).narrow(1, x, large.size(1)) = large;
}

void Picture::write(std::string_view text, int64_t x, int64_t y, Colour colour) {
  for (const char character : text) {
    const std::size_t index = kCharacters.find(static_cast<char>(std::toupper(character)));
    std::vector<int> dots;
    for (int bit = kGlyphWidth * kGlyphHeight; bit-- > 0;) {
      dots.push_back(index < kCharacters.size() && (kGlyphs[index] >> bit & 1) ? 255 : 0);
    }
    draw(taper::tensor(dots).reshape({kGlyphHeight, kGlyphWidth}), x, y, kTextZoom, colour);
    x += int64_t{kGlyphWidth + 1} * kTextZoom;
  }
}

void Picture::save(const std::string& path) const {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(pixels_.size(1).concrete()),
                  .height = static_cast<png_uint_32>(pixels_.size(0).concrete()),
                  .format = PNG_FORMAT_RGB};
  if (!png_image_write_to_file(&image, path.c_str(), 0, pixels_.data_ptr(), 0, nullptr)) {
    throw std::runtime_error("cannot write " + path + ": " + image.message);
  }
}
