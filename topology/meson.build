cabling_dependencies = [plan, ini, jansson, libsodium]
cabling_library = static_library(
  'cabling',
  'cabling.c',
  'file.c',
  'file_ends.c',
  'file_trees.c',
  'gpus.c',
  'json.c',
  'relays.c',
  'select.c',
  dependencies: cabling_dependencies,
)
cabling = declare_dependency(link_with: cabling_library, dependencies: cabling_dependencies)
