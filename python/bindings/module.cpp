#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/modes.h"
#include "bindings/python_api.h"
#include "bindings/size.h"
#include "core/axis_error.h"
#include "core/error.h"
#include "core/shortcuts.h"
#include "core/text.h"
#include "core/threads.h"
#include "kernels/cpu/simd/targets.h"
#include "kernels/gpu/cuda/toolkit.h"
#include "kernels/gpu/device.h"
#include "kernels/gpu/exit_guard.h"
#include "upslope/model.h"

namespace {

// Python clears this flag as it starts to end its other threads.
bool is_python_exiting() { return Py_IsInitialized() == 0; }

// Once Python has exited, every thread seems to hold its lock.
void* release_interpreter() {
  return !is_python_exiting() && upslope::python::holds_interpreter() ? PyEval_SaveThread()
                                                                      : nullptr;
}

void retake_interpreter(void* state) { PyEval_RestoreThread(static_cast<PyThreadState*>(state)); }

// For tests: compiles a kernel's source, and launches one group of it with zeros for its sizes.
void launch_blank(const std::string& name, const std::string& source, size_t block_bytes,
                  size_t buffer_count) {
  auto& device = dynamic_cast<upslope::gpu::GpuDevice&>(upslope::find_device(name));
  const upslope::Storage memory(device, 1);
  std::vector<void*> buffers(buffer_count, memory.address().handle);
  static_cast<upslope::gpu::GpuStream&>(device.default_stream())
      .launch(device.kernel_for(source), 1, std::vector<std::byte>(block_bytes), buffers);
}

void set_python_error(nanobind::handle type, const upslope::Error& error) {
  const std::string text = upslope::printable_lines(error.what());
  PyErr_SetObject(type.ptr(), upslope::python::to_python_text(text).ptr());
}

}  // namespace

// Rethrows the exception inside a bound function, so that all of nanobind's translators see it.
void upslope::python::raise_in_python() noexcept {
  static thread_local std::exception_ptr pending;
  static const nb::handle rethrow =
      nb::cpp_function([] { std::rethrow_exception(std::exchange(pending, nullptr)); }).release();
  pending = std::current_exception();
  PyObject_CallNoArgs(rethrow.ptr());
}

NB_MODULE(_core, module) {
  namespace nb = nanobind;
  using namespace upslope::python;
  nb::set_leak_warnings(false);  // daemon threads and other libraries keep objects past exit

  static const nb::handle error_type =
      nb::steal(
          PyErr_NewExceptionWithDoc(
              "upslope.Error",
              "The exception for a bad model, file, shape or graph. Its message names the cause.",
              PyExc_RuntimeError, nullptr))
          .release();
  module.attr("Error") = error_type;
  const auto error_that_is_also = [&](PyObject* builtin, const std::string& name, const char* doc) {
    const nb::handle type =
        PyErr_NewExceptionWithDoc(("upslope._core." + name).c_str(), doc,
                                  nb::make_tuple(error_type, nb::handle(builtin)).ptr(), nullptr);
    module.attr(name.c_str()) = type;
    return type;
  };
  static const nb::handle memory_error_type = error_that_is_also(
      PyExc_MemoryError, "_OutOfMemoryError", "An Error that is also a MemoryError.");
  static const nb::handle axis_error_type =
      error_that_is_also(PyExc_IndexError, "_AxisError", "An Error that is also an IndexError.");
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const upslope::OutOfMemory& error) {
      set_python_error(memory_error_type, error);
    } catch (const upslope::AxisError& error) {
      set_python_error(axis_error_type, error);
    } catch (const upslope::Error& error) {
      set_python_error(error_type, error);
    } catch (const std::bad_alloc&) {
      PyErr_SetString(memory_error_type.ptr(), "out of memory on the cpu");
    }
  });
  module.attr("__version__") = upslope::version();
  module.def("_simd_targets", upslope::cpu::available_targets);
  module.def("_disable_shortcuts", upslope::disable_shortcuts);
  module.def("_select_simd", upslope::cpu::select_target);
  module.def("_set_package_folders", upslope::gpu::cuda::set_package_folders);
  module.def("_launch_blank", launch_blank, nb::call_guard<nb::gil_scoped_release>());
  module.def(
      "empty_cache", upslope::empty_cache, nb::call_guard<nb::gil_scoped_release>(),
      "Hands the freed memory that Upslope keeps for reuse back to the system, on the CPU and "
      "on each GPU in use, so that other libraries and processes can have it.");
  module.def("get_num_threads", upslope::thread_count,
             "The number of threads that an operator called from this thread may use.");
  module.def("set_num_threads", upslope::set_default_thread_count, nb::arg("threads"),
             "Caps the threads of each operator, and of models that have no cap of their own.");
  upslope::BlockingScope::install({release_interpreter, retake_interpreter, is_python_exiting});
  Py_AtExit(upslope::gpu::close_driver);
  for (const auto bind : {bind_model, bind_dtype, bind_size, bind_modes, bind_tensor, bind_function,
                          bind_autograd, bind_generator, bind_operators, bind_dynamic_size,
                          bind_export, bind_optimizers, bind_jit}) {
    bind(module);
  }
}
