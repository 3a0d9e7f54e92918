"""What a file is, from its first bytes, so that an error can name the real cause."""

import zipfile
from pathlib import Path

SAFETENSORS = "a safetensors file, which Model.load reads"
PYTORCH = "a file from torch.save, which Model.load reads"
LFS_POINTER = "a Git LFS pointer; fetch the weights with `git lfs pull`"
_CONVERT = "export the model to ONNX, or save its weights under PyTorch's names"


def kind_of(path: Path) -> str | None:
    """Completes "it is ...". ONNX files have no signature."""
    with path.open("rb") as file:
        start = file.read(1024)
    if start.startswith(b"PK\x03\x04"):
        first_member = start[30 : 30 + int.from_bytes(start[26:28], "little")]
        if first_member.endswith(b".npy"):
            return "a NumPy .npz archive; if its arrays have PyTorch's names, use Model.from_torch(numpy.load(path))"
        if b"/" not in first_member and zipfile.is_zipfile(path):
            return f"a zip archive, but not one from torch.save; {_CONVERT}"
        return PYTORCH
    signatures = {
        b"\x80\x02\x8a\x0a": PYTORCH,  # before it took to zip archives
        b"version https://git-lfs": LFS_POINTER,
        b"\x93NUMPY": "a NumPy .npy file, which holds one array; Model.from_torch takes a dict of arrays",
        b"\x89HDF": f"an HDF5 file, such as Keras writes; {_CONVERT}",
    }
    known = (kind for signature, kind in signatures.items() if start.startswith(signature))
    return next(known, SAFETENSORS if start[4:9] == b"\0\0\0\0{" else None)
