if not has_verbs
  subdir_done()
endif

nic_model = shared_library(
  'ibverbs',
  'model_devices.c',
  'model_queues.c',
  'model_traffic.c',
  soversion: '1',
  include_directories: root_include,
  c_args: '-fvisibility=default',
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'model.map',
  link_depends: 'model.map',
  dependencies: [verbs_headers, threads],
)

on_nic_model = {
  'suite': 'verbs',
  'timeout': 120,
  'env': {'LD_LIBRARY_PATH': meson.current_build_dir(), 'LINK_SHRINK': '8', 'LINK_SEEDS': '4'},
  'depends': nic_model,
}
test(
  'what only hardware does',
  executable(
    'test_hardware',
    'test_hardware.c',
    link_with: nic_model,
    dependencies: [link_rig, verbs_headers],
  ),
  kwargs: on_nic_model,
)
foreach name, program : ofi_link_tests
  test(name + ' over a model of InfiniBand', program, args: 'verbs:ib0,ib1', kwargs: on_nic_model)
endforeach
