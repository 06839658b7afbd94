chakra_codec = custom_target(
  'chakra-codec',
  input: 'et.proto',
  output: ['et.pb-c.c', 'et.pb-c.h'],
  command: [protoc_c, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
)

chakra_library = static_library(
  'chakra',
  'groups.c',
  'reader.c',
  'writer.c',
  chakra_codec,
  dependencies: [base, jansson, libprotobuf_c, zlib],
)
chakra = declare_dependency(link_with: chakra_library, dependencies: base)
