# shellcheck shell=bash
# The virtual environments, nvcc and the wheel of ./dev, which sources this from the repository's root.

readonly NEWEST_TORCH=2.16.0
readonly TORCH_VERSION=${TORCH_VERSION:-$NEWEST_TORCH}
readonly UV_REQUIREMENT=uv==0.13.15
readonly BUILD_AND_TEST=(meson==1.13.1 meson-python==0.22.1 patchelf==0.19.3.0 pytest==9.2.0)
readonly TOOLS=("${BUILD_AND_TEST[@]}" mypy==2.5.0 ruff==0.17.8)
readonly TORCH=("${BUILD_AND_TEST[@]}" "torch==$TORCH_VERSION" numpy==2.4.6 pip==26.3.1 ray==2.61.0)
readonly CUDA_COMPILER=(nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88
	nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85)

readonly CUDA_DIR=$PWD/.cache/cuda
PATH=$PATH:/usr/local/cuda/bin:$CUDA_DIR/nvidia/cu13/bin

readonly TOOLS_VENV=$PWD/.cache/tools
TORCH_VENV=$PWD/.cache/python
[[ $TORCH_VERSION == "$NEWEST_TORCH" ]] || TORCH_VENV+=-torch-$TORCH_VERSION
readonly TORCH_VENV

# Like pip, and unlike uv by default, trust the system's certificates.
uv() {
	"$TOOLS_VENV/bin/uv" --quiet --system-certs "$@" >&2
}

# is_current VENV REQUIREMENT... Scripts in a venv name it by its path, so a moved one is stale.
is_current() {
	[[ -f $1/stamp && $(<"$1/stamp") == "$*" ]]
}

mark_current() {
	echo "$*" >"$1/stamp"
}

make_tools_venv() {
	! is_current "$TOOLS_VENV" "$UV_REQUIREMENT" "${TOOLS[@]}" || return 0
	say "installing Python's build tools and linters in $TOOLS_VENV"
	/usr/bin/python3 -m venv --clear "$TOOLS_VENV"
	"$TOOLS_VENV/bin/pip" install --quiet --disable-pip-version-check "$UV_REQUIREMENT" >&2
	uv pip install --python "$TOOLS_VENV" --compile-bytecode "${TOOLS[@]}"
	mark_current "$TOOLS_VENV" "$UV_REQUIREMENT" "${TOOLS[@]}"
}

# Without nvcc the kernels would not be compiled and their tests would skip.
install_nvcc() {
	! command -v nvcc >/dev/null || return 0
	make_tools_venv
	say "installing nvcc in $CUDA_DIR"
	uv pip install --python "$TOOLS_VENV" --target "$CUDA_DIR" "${CUDA_COMPILER[@]}"
}

make_torch_venv() {
	make_tools_venv
	! is_current "$TORCH_VENV" "${TORCH[@]}" || return 0
	say "installing torch $TORCH_VERSION in $TORCH_VENV"
	uv venv --clear --python "$TOOLS_VENV" "$TORCH_VENV"
	uv pip install --python "$TORCH_VENV" "${TORCH[@]}"
	# Without bytecode every rank would compile torch anew. Most of it is never imported, so this
	# is several times quicker than compiling everything.
	env -u PYTHONDONTWRITEBYTECODE "$TORCH_VENV/bin/python" -W ignore -c '
import pytest, ray, torch._dynamo, torch.distributed.checkpoint, torch.distributed.fsdp
import torch.distributed.pipelining, torch.distributed.run, torch.distributed.tensor.parallel'
	mark_current "$TORCH_VENV" "${TORCH[@]}"
}

# Builds the wheel incrementally, installs it beside torch, and sets $WHEEL to its path. Its
# kernels are for one kind of GPU, since the main build compiles them for all.
install_wheel() {
	local log=$PWD/.cache/wheel.log folder=$PWD/.cache/wheel-for-torch-$TORCH_VERSION

	make_torch_venv
	# The test that installs from git compiles the same files in the same way, in another folder.
	export CCACHE_DIR=$PWD/.cache/ccache CCACHE_NOHASHDIR=1
	say "building the wheel"
	rm -rf "$folder"
	PATH=$TOOLS_VENV/bin:$PATH "$TOOLS_VENV/bin/pip" wheel --disable-pip-version-check --no-deps \
		--no-build-isolation --config-settings build-dir=build-wheel \
		--config-settings setup-args=-Dgpu_architectures=90 \
		--wheel-dir "$folder" . >"$log" 2>&1 || {
		cat "$log" >&2
		return 1
	}
	WHEEL=$(echo "$folder"/*.whl)
	uv pip install --python "$TORCH_VENV" --no-cache --no-deps --reinstall "$WHEEL"
}
