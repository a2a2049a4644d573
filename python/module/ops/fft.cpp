#include "taper/ops/fft.h"

#include "binding/bind.h"

namespace taper::python {
namespace {

const Bindings bindings([] {
  const char* one = "input, n=None, dim=-1, norm=None";
  const char* two = "input, s=None, dim=(-2, -1), norm=None";
  const char* many = "input, s=None, dim=None, norm=None";
  def("fft.fft", one, fft::fft);
  def("fft.fft2", two, fft::fft2);
  def("fft.fftn", many, fft::fftn);
  def("fft.ifft", one, fft::ifft);
  def("fft.ifft2", two, fft::ifft2);
  def("fft.ifftn", many, fft::ifftn);
  def("fft.rfft", one, fft::rfft);
  def("fft.rfft2", two, fft::rfft2);
  def("fft.rfftn", many, fft::rfftn);
  def("fft.irfft", one, fft::irfft);
  def("fft.irfft2", two, fft::irfft2);
  def("fft.irfftn", many, fft::irfftn);
  def("fft.hfft", one, fft::hfft);
  def("fft.hfft2", two, fft::hfft2);
  def("fft.hfftn", many, fft::hfftn);
  def("fft.ihfft", one, fft::ihfft);
  def("fft.ihfft2", two, fft::ihfft2);
  def("fft.ihfftn", many, fft::ihfftn);
  def("fft.fftfreq", "n, d=1.0, *, options", fft::fftfreq);
  def("fft.rfftfreq", "n, d=1.0, *, options", fft::rfftfreq);
  def("fft.fftshift", "input, dim=None", fft::fftshift);
  def("fft.ifftshift", "input, dim=None", fft::ifftshift);
});

}  // namespace
}  // namespace taper::python
