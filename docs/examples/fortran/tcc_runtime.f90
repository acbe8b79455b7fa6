! The part of tcc/runtime.h that a Fortran program needs to call any model.
module tcc_runtime
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none
  private
  public :: check, tcc_model_device, tcc_device_allocate, tcc_device_upload, tcc_device_download

  interface
    type(c_ptr) function tcc_last_error() bind(c)
      import
    end function

    type(c_ptr) function tcc_model_device(model) bind(c)
      import
      type(c_ptr), value :: model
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
end module
