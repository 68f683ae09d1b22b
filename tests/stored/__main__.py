from pathlib import Path

import gpulsq
from gpulsq.results.saved.header import VERSION
from stored import CUBE, CUBE_OPTIONS, MODELS, fitted

folder = Path(__file__).parent / f"version{VERSION}"
folder.mkdir()
for name in MODELS:
    fitted(name).save(folder / f"{name}.npz")
result = gpulsq.xarray.fit("time", CUBE, "time", intervals=True, **CUBE_OPTIONS)
result.to_netcdf(folder / "cube.nc")
result.to_zarr(folder / "cube.zarr", zarr_format=2, consolidated=False)
