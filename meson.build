project(
  'railyard',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0',
  default_options: [
    'c_std=c11',
    'buildtype=debugoptimized',
    'warning_level=2',
    'werror=true',
    'libdir=lib',
  ],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DRAILYARD_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden',
  '-ffp-contract=off',
  '-Wshadow',
  '-Wvla',
  '-Wmissing-prototypes',
  '-Wstrict-prototypes',
  language: 'c',
)

root_include = include_directories('.')
threads = dependency('threads')
for_wheel = get_option('wheel')

# A wheel holds the ordinary bin, lib and include folders inside its package, so that the programs
# and libraries find each other there as they do under any prefix.
if for_wheel
  python = import('python').find_installation(pure: false)
  python_headers = python.dependency(required: false)
  package_dir = python.get_install_dir() / 'railyard'
  bin_dir = package_dir / 'bin'
  lib_dir = package_dir / 'lib'
  include_dir = package_dir / 'include'
  lib_from_bin = '../lib'
else
  python_headers = dependency('python3', version: '>=3.10', method: 'pkg-config', required: false)
  bin_dir = get_option('bindir')
  lib_dir = get_option('libdir')
  include_dir = get_option('includedir')
  lib_from_bin = '..' / lib_dir
endif
nccl_dir = lib_dir / 'railyard'

missing_packages = []
if for_wheel and not cc.has_header('Python.h', dependencies: python_headers)
  missing_packages += 'python@0@-dev'.format(python.language_version())
endif

# Sets a variable of each name. A wheel takes a library in only together with its licence notice.
foreach name, wanted : {
  'liburing': {'version': '>=2.3', 'package': 'liburing-dev'},
  'inih': {'version': [], 'package': 'libinih-dev'},
  'jansson': {'version': [], 'package': 'libjansson-dev'},
  'libsodium': {'version': [], 'package': 'libsodium-dev'},
  'libprotobuf-c': {'version': [], 'package': 'libprotobuf-c-dev'},
  'zlib': {'version': [], 'package': 'zlib1g-dev'},
}
  notice = '/usr/share/doc' / wanted['package'] / 'copyright'
  bundled = for_wheel and import('fs').is_file(notice)
  found = dependency(
    name,
    version: wanted['version'],
    method: 'pkg-config',
    static: bundled,
    required: false,
  )
  set_variable(name.underscorify(), found)
  if not found.found()
    missing_packages += wanted['package']
  elif bundled
    install_data(notice, install_dir: package_dir / 'licenses' / name)
  elif for_wheel
    warning('there is no', notice + ', so this wheel will need', name, 'where it runs')
  endif
endforeach

protoc_c = find_program('protoc-c', required: false)
if not protoc_c.found()
  missing_packages += 'protobuf-c-compiler'
endif

if missing_packages.length() > 0
  error(
    'libraries are missing or too old. On Debian or Ubuntu, run: apt-get install pkg-config',
    ' '.join(missing_packages),
  )
endif

# Lowest layer first: a folder uses only those above it in this list.
subdir('base')
subdir('ini')
subdir('plan')
subdir('topology')
subdir('ipc')
subdir('gpu')
subdir('proxy')
subdir('daemon')
subdir('libclient')
subdir('tools')
if for_wheel
  subdir_done()
endif

subdir('systemd')
subdir('package')
subdir('examples')
subdir('bench')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('tests')
  subdir('bundle')
endif
