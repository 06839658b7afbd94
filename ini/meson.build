ini_dependencies = [base, inih, libsodium]
ini_library = static_library('ini', 'key_file.c', 'reader.c', 'values.c', dependencies: ini_dependencies)
ini = declare_dependency(link_with: ini_library, dependencies: ini_dependencies)
