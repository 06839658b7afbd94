# The shim and a sanitizer cannot both be the allocator.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

failing_shim = shared_library(
  'failing_shim',
  'shim.c',
  include_directories: root_include,
  dependencies: liburing.partial_dependency(compile_args: true),
)

# A sample of './dev failing'.
test(
  'failing',
  executable(
    'failing',
    'failing.c',
    'ranks.c',
    'story.c',
    c_args: '-DSHIM_PATH="@0@"'.format(failing_shim.full_path()),
    link_with: [failing_shim, system_harness],
    dependencies: system_dependencies,
  ),
  args: ['--sample', '2'],
  suite: 'failing',
  depends: raild,
  timeout: 600,
)
