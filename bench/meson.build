# One object file serves every library, so that they are timed by the very same instructions.
timing_loop = static_library('loop', 'loop.c', 'trial.c', include_directories: root_include)
timing_programs = [
  executable(
    'loop-railyard',
    'nccl.c',
    'railyard.c',
    include_directories: root_include,
    link_whole: timing_loop,
    link_with: libnccl,
    dependencies: librail,
  ),
]

timing_programs += [
  executable('hiding', 'hiding.c', include_directories: root_include, dependencies: librail),
  executable('join', 'join.c', include_directories: root_include, dependencies: librail),
  executable('memory', 'memory.c', include_directories: root_include, dependencies: threads),
]

executable('load', 'load.c', include_directories: root_include, dependencies: [librail, threads])
executable('overlap', 'overlap.c', include_directories: root_include, dependencies: librail)

open_mpi = dependency('ompi-c', required: false, include_type: 'system')
if open_mpi.found()
  timing_programs += executable(
    'loop-mpi',
    'mpi.c',
    include_directories: root_include,
    link_whole: timing_loop,
    dependencies: open_mpi,
  )
endif
