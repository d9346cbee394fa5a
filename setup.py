"""Builds torchkem's native library with ninja. docs/installing.md lists the environment variables."""

import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import ninja
from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

CSRC = Path(__file__).resolve().parent / "csrc"
# Not build_temp: an editable install makes a new one each time, and nothing would be incremental.
BUILD = CSRC.parent / "build" / "ninja"
LIBRARY = "libtorchkem.so"
USUAL_GPUS = "8.0 9.0+PTX"
NATIVE = os.environ.get("TORCHKEM_NATIVE") == "1"


def output_of(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout


def cpu_levels() -> dict[str, list[str]]:
    """Each level's features. In link order, so that a function that several share is taken from the portable one."""
    levels = {"portable": []}
    if platform.machine() == "x86_64":
        levels |= {"avx2": ["avx2", "bmi2"], "avx512": ["avx2", "bmi2", "avx512bw", "avx512vl"]}
    here = set(Path("/proc/cpuinfo").read_text().split())
    return {name: features for name, features in levels.items() if not NATIVE or here.issuperset(features)}


def gpus_here() -> list[str]:
    """The architectures, such as 9.0, of the GPUs that the installed torch can use."""
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return sorted({"{}.{}".format(*torch.cuda.get_device_capability(index)) for index in range(count)})


def cuda_architectures(wanted: str) -> list[str]:
    """Names such as sm_90 for machine code and compute_90 for PTX, from a list such as TORCH_CUDA_ARCH_LIST."""
    names = []
    for entry in wanted.replace(";", " ").split():
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
        if not match:
            raise SystemExit(f"TORCH_CUDA_ARCH_LIST must be like '8.0 9.0+PTX', got '{entry}' in it.")
        if int(match[1]) < 8:
            print(f"torchkem: leaving out sm_{match[1]}{match[2]}, since the kernels need sm_80 (Ampere) or newer")
            continue
        names += [f"{kind}_{match[1]}{match[2]}" for kind in (("sm", "compute") if match[3] else ("sm",))]
    return names


def without_cuda(reason: str) -> tuple[str, list[str]]:
    if os.environ.get("TORCHKEM_CUDA") == "1":
        raise SystemExit(f"TORCHKEM_CUDA=1, but {reason}.")
    print(f"torchkem: leaving out CUDA, since {reason}")
    return "", []


def plan_cuda() -> tuple[str, list[str]]:
    """nvcc, and the architectures to build for."""
    choice, home = os.environ.get("TORCHKEM_CUDA"), os.environ.get("CUDA_HOME")
    if choice == "0":
        return without_cuda("TORCHKEM_CUDA is 0")
    gpus = gpus_here() if NATIVE else []
    if NATIVE and not gpus and choice != "1":
        return without_cuda("torch finds no GPU here")
    nvcc = shutil.which("nvcc", path=f"{home}/bin" if home else None)
    if nvcc is None:
        return without_cuda("there is no nvcc (put it on PATH, or set CUDA_HOME)")
    wanted = os.environ.get("TORCH_CUDA_ARCH_LIST")
    names = cuda_architectures(wanted or " ".join(gpus) or USUAL_GPUS)
    if wanted and not names:
        raise SystemExit(f"torchkem needs CUDA architecture 8.0 or newer, but TORCH_CUDA_ARCH_LIST is '{wanted}'.")
    if gpus and not wanted and not set(names) <= set(output_of(nvcc, "--list-gpu-code").split()):
        names = cuda_architectures(USUAL_GPUS)  # a GPU that is newer than this nvcc runs the PTX
    return (nvcc, names) if names else without_cuda("the GPU here is too old")


def cuda_library_directories(nvcc: str) -> list[str]:
    """Asked of nvcc, which may be a wrapper script far from its toolkit."""
    found = re.findall(r"LIBRARIES=(.*)", output_of(nvcc, "--dryrun", "empty.o"))[0]
    return [flag for flag in shlex.split(found) if flag.startswith("-L")]


def including(name: str, files: list[str]) -> Path:
    """A source that includes these. It is written only if it differs, or ninja would compile it again."""
    path, text = BUILD / name, "".join(f'#include "{file}"\n' for file in files)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return path


class Plan:
    """A ninja file. Ninja rebuilds a target when its command, its source or a header changes."""

    def __init__(self) -> None:
        self.lines = [
            "rule compile\n  command = $tool -MD -MF $out.d -c $in -o $out\n  depfile = $out.d\n  deps = gcc",
            "  description = $out",
            "rule link\n  command = $tool -shared $in -o $out $libraries\n  description = $out",
        ]

    def compile(self, tool: list[str], sources: list[Path], folder: str, header: str | None = None) -> list[str]:
        """`header` is parsed once for all the sources."""
        after = ""
        if header:
            stub = including(f"{folder}/common.h", [header]).relative_to(BUILD)
            self.add(f"{stub}.gch: compile {stub}", tool=[*tool, "-x", "c++-header"])
            # Named by way of -I, the parsed copy is found by GCC alone. Clang 14 fails on its own copy.
            tool, after = [*tool, f"-I{folder}", "-include", stub.name], f" | {stub}.gch"
        objects = [f"{folder}/{source.parent.name}/{source.stem}.o" for source in sources]
        for source, target in zip(sources, objects, strict=True):
            escaped = re.sub(r"([$ :])", r"$\1", str(source))
            self.add(f"{target}: compile {escaped}{after}", tool=tool)
        return objects

    def add(self, step: str, **commands: list[str]) -> None:
        self.lines.append(f"build {step}")
        self.lines += [f"  {name} = {shlex.join(words).replace('$', '$$')}" for name, words in commands.items()]


def plan_build() -> Plan:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise SystemExit("Building torchkem needs torch's headers. Install torch first.")
    torch, levels, (nvcc, architectures) = Path(spec.origin).parent, cpu_levels(), plan_cuda()
    print(f"torchkem: building for {', '.join([*levels, *architectures])}", flush=True)

    linker = shlex.split(os.environ.get("CXX", "c++"))
    common = ["-std=c++20", "-O3", f"-I{CSRC}"]
    cxx = [*linker, *common, "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-Wall"]
    cxx += shlex.split(os.environ.get("CXXFLAGS", ""))
    plan = Plan()

    # One unit, since most of a binding's time goes to torch's templates. Each file's ops have a namespace of their own.
    level = CSRC / "cpu/common/level.cpp"
    sources = [*sorted(CSRC.glob("bindings/*.cpp")), *sorted(CSRC.glob("bindings/*/*.cpp")), level]
    unit = including("bindings/all.cpp", [str(source.relative_to(CSRC)) for source in sources])
    version = re.findall(r", V([\d.]+)", output_of(nvcc, "--version"))[0] if architectures else ""
    flags = ["-isystem", str(torch / "include"), "-DTORCH_TARGET_VERSION=0x020a000000000000"]
    flags += [f"-DTORCHKEM_BEST_LEVEL={[*levels][-1]}", *(["-DTORCHKEM_CUDA"] if architectures else [])]
    flags += [f'-DTORCHKEM_NVCC="{version}"', f'-DTORCHKEM_CUDA_ARCHITECTURES="{" ".join(architectures)}"']
    objects = plan.compile([*cxx, *flags], [unit], ".")

    kernels = sorted({*CSRC.glob("cpu/*/*.cpp")} - {level})
    for name, features in levels.items():
        flags = [f"-DTORCHKEM_LEVEL={name}", *(f"-m{feature}" for feature in features)]
        objects += plan.compile([*cxx, *flags], kernels, name, "immintrin.h" if features else None)

    libraries = [f"-L{torch / 'lib'}", "-ltorch_cpu", "-ldl", "-Wl,--exclude-libs,ALL", "-Wl,--no-undefined"]
    if architectures:
        flags = [f"-gencode=arch=compute_{name.partition('_')[2]},code={name}" for name in architectures]
        flags += ["-Xcompiler=-fPIC,-fvisibility=hidden", "-Xfatbin=-compress-all"]
        objects += plan.compile([nvcc, *common, *flags], sorted(CSRC.glob("cuda/*/*.cu")), "cuda")
        libraries += [*cuda_library_directories(nvcc), "-lcudart_static", "-lpthread", "-lrt"]
    libraries += shlex.split(os.environ.get("LDFLAGS", ""))
    plan.add(f"{LIBRARY}: link {' '.join(objects)}", tool=linker, libraries=libraries)
    return plan


class BuildWithNinja(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")[:-1], LIBRARY)

    def build_extension(self, extension: Extension) -> None:
        plan = plan_build()
        (BUILD / "build.ninja").write_text("\n".join(plan.lines) + "\n")
        jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
        subprocess.run([os.path.join(ninja.BIN_DIR, "ninja"), "-C", BUILD, "-j", jobs], check=True)
        target = Path(self.get_ext_fullpath(extension.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        self.copy_file(str(BUILD / LIBRARY), str(target))


class WheelForEveryPython(bdist_wheel):
    """torch loads the library, which uses nothing of Python's."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension("torchkem.libtorchkem", [])],
    cmdclass={"build_ext": BuildWithNinja, "bdist_wheel": WheelForEveryPython},
)
