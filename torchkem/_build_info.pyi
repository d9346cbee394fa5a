compiler: str
cuda_architectures: str
