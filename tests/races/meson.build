# For './dev races', which builds it with ThreadSanitizer. Other builds only lint it.
alias_flags = ['-Wl,--wrap=shared_memory_map,--wrap=munmap']

# The daemon and the library have names in common, so the library stays a shared one.
aliased_librail = shared_library(
  'rail_aliased',
  'aliases.c',
  objects: librail_library.extract_all_objects(recursive: false),
  dependencies: [gpu, threads],
  link_args: alias_flags,
  build_by_default: false,
)

executable(
  'races',
  'races.c',
  'threads.c',
  link_with: [aliased_librail, system_harness],
  link_args: alias_flags,
  include_directories: public_include,
  dependencies: [control_plane, cmocka, cc.find_library('m')],
  build_by_default: false,
)
