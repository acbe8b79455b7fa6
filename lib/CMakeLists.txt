# Shared by the compiler and the runtime.
add_subdirectory(Support)
add_subdirectory(Formats)

# The compiler, in the order of its pipeline.
add_subdirectory(Symbolic)
add_subdirectory(Import)
add_subdirectory(Ops)
add_subdirectory(FakeProp)
add_subdirectory(Analysis)
add_subdirectory(Transforms)
add_subdirectory(Autodiff)
add_subdirectory(Partition)
add_subdirectory(Train)
add_subdirectory(Distributed)
add_subdirectory(Fusion)
add_subdirectory(Plan)
add_subdirectory(Target)
add_subdirectory(Object)

# What runs an object.
add_subdirectory(Runtime)
add_subdirectory(Run)
add_subdirectory(Sim)

# The command line.
add_subdirectory(Driver)
add_subdirectory(Doctor)
