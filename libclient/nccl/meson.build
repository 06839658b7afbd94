nccl_common = declare_dependency(
  link_with: static_library('nccl_common', 'attachment.c', dependencies: [base, librail]),
  dependencies: [base, gpu, librail, threads],
)

subdir('api')
subdir('net')
