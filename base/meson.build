subdir('fold')

base_library = static_library(
  'base',
  'address.c',
  'address_lookup.c',
  'budget.c',
  'element.c',
  'fault.c',
  'log.c',
  'map.c',
  'spin.c',
  'text.c',
  fold_sources,
  include_directories: root_include,
  link_whole: fold_units,
)
base = declare_dependency(link_with: base_library, include_directories: root_include)
