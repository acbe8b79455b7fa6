! Finds how far each of six loads stretches a rubber band, by Newton's method. See README.md.
program stretch_rubber
  use, intrinsic :: iso_c_binding
  use tcc_runtime
  implicit none

  ! These follow rubber.h, which tcc writes beside rubber.o.
  interface
    integer(c_int) function rubber_create(options, model) bind(c)
      import
      type(c_ptr), value :: options
      type(c_ptr), intent(out) :: model
    end function

    integer(c_int) function rubber_forward(model, stretch, stress, stiffness, points, stream) bind(c)
      import
      type(c_ptr), value :: model, stretch, stress, stiffness, stream
      integer(c_int64_t), value :: points
    end function

    subroutine rubber_destroy(model) bind(c)
      import
      type(c_ptr), value :: model
    end subroutine
  end interface

  integer(c_int64_t), parameter :: points = 6
  integer, parameter :: most_iterations = 30
  real(c_double), parameter :: load(points) = [0.5d0, 1d0, 1.5d0, 2d0, 2.5d0, 3d0]
  integer(c_size_t), parameter :: bytes = points * c_sizeof(load(1))
  real(c_double) :: stretch(points), stress(points), stiffness(points)
  type(c_ptr) :: model, device, device_stretch, device_stress, device_stiffness
  integer(c_int64_t) :: point
  integer :: iteration

  call check(rubber_create(c_null_ptr, model))
  call load_weights(model, 'rubber.pt2')
  call check(tcc_model_reserve(model, [points]))
  device = tcc_model_device(model)
  call check(tcc_device_allocate(device, bytes, device_stretch))
  call check(tcc_device_allocate(device, bytes, device_stress))
  call check(tcc_device_allocate(device, bytes, device_stiffness))

  stretch = 1
  do iteration = 1, most_iterations
    call check(tcc_device_upload(device, device_stretch, stretch, bytes, c_null_ptr))
    call check(rubber_forward(model, device_stretch, device_stress, device_stiffness, points, &
                              c_null_ptr))
    call check(tcc_device_download(device, stress, device_stress, bytes, c_null_ptr))
    call check(tcc_device_download(device, stiffness, device_stiffness, bytes, c_null_ptr))
    if (all(abs(stress - load) < 1d-12)) exit
    stretch = stretch + (load - stress) / stiffness
  end do
  if (iteration > most_iterations) error stop "Newton's method did not converge"

  print '(a, i0, a)', 'converged in ', iteration, ' iterations'
  do point = 1, points
    print '(a, f3.1, 2(a, f14.12))', 'load ', load(point), ': stretch ', stretch(point), &
      ', stiffness ', stiffness(point)
  end do
  call rubber_destroy(model)
end program
