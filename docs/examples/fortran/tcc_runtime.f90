! The part of tcc/runtime.h that a Fortran program needs to call any model.
module tcc_runtime
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none
  private
  public :: check, load_weights, tcc_model_device, tcc_model_reserve
  public :: tcc_device_allocate, tcc_device_upload, tcc_device_download

  interface
    type(c_ptr) function tcc_last_error() bind(c)
      import
    end function

    type(c_ptr) function tcc_model_device(model) bind(c)
      import
      type(c_ptr), value :: model
    end function

    integer(c_int) function tcc_model_load_weights(model, paths, count) bind(c)
      import
      type(c_ptr), value :: model
      type(c_ptr), intent(in) :: paths(*)
      integer(c_int), value :: count
    end function

    integer(c_int) function tcc_model_reserve(model, sizes) bind(c)
      import
      type(c_ptr), value :: model
      integer(c_int64_t), intent(in) :: sizes(*)
    end function

    integer(c_int) function tcc_device_allocate(device, bytes, memory) bind(c)
      import
      type(c_ptr), value :: device
      integer(c_size_t), value :: bytes
      type(c_ptr), intent(out) :: memory
    end function

    integer(c_int) function tcc_device_upload(device, to, from, bytes, stream) bind(c)
      import
      type(c_ptr), value :: device, to, stream
      type(*), intent(in) :: from(*)
      integer(c_size_t), value :: bytes
    end function

    integer(c_int) function tcc_device_download(device, to, from, bytes, stream) bind(c)
      import
      type(c_ptr), value :: device, from, stream
      type(*) :: to(*)
      integer(c_size_t), value :: bytes
    end function

    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  ! Unless the status is TCC_OK, prints the runtime's message and stops.
  subroutine check(status)
    integer(c_int), intent(in) :: status
    character(kind=c_char), pointer :: message(:)

    if (status == 0) return
    call c_f_pointer(tcc_last_error(), message, [strlen(tcc_last_error())])
    write (error_unit, '(*(a))') 'error: ', message
    stop 1, quiet=.true.
  end subroutine

  subroutine load_weights(model, path)
    type(c_ptr), intent(in) :: model
    character(*), intent(in) :: path
    character(len(path) + 1, c_char), target :: terminated

    terminated = path // c_null_char
    call check(tcc_model_load_weights(model, [c_loc(terminated)], 1))
  end subroutine
end module
