"""Sets the planner's predicted traffic for f16 16384^3 beside Nsight Compute's, as a Markdown table. Needs a GPU."""

import argparse
import csv
import subprocess
import tempfile
from pathlib import Path

PROBLEM = ["--m=16384", "--n=16384", "--k=16384", "--A=f16:row", "--B=f16:row", "--split_k_mode=none"]
KERNELS = [
    "multistage_128x128x",
    "multistage_128x256x",
    "cooperative_128x128x64_2x1_*_ab_",
    "cooperative_128x256x64_2x1_*_ab_",
]
ORDERS = {"plain": ["--raster_order=along_n", "--swizzle_size=1"], "rasterised": []}
DRAM_BYTES = "dram__bytes_read.sum"
L2_SECTORS = "lts__t_sectors_srcunit_tex_op_read.sum"
SECTOR_BYTES = 32


def output_of(*command: str) -> list[str]:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


def predicted_gigabytes(raddle: str, flags: list[str]) -> tuple[float, float]:
    chosen = next(line for line in output_of(raddle, "explain", *flags) if line.startswith("*"))
    dram, l2 = chosen.split()[3:5]
    return float(dram) / 1e3, float(l2) / 1e3


def counted_gigabytes(raddle: str, flags: list[str]) -> tuple[float, float]:
    ncu = ["ncu", "--csv", "--print-units=base", "--clock-control=none", "--kernel-name=regex:^sm[0-9]+_(mul|coo)"]
    once = ["--profiling-enabled=false", "--verification-enabled=false"]
    lines = output_of(*ncu, f"--metrics={DRAM_BYTES},{L2_SECTORS}", raddle, "profile", *once, *flags)
    rows = csv.DictReader(line for line in lines if line.startswith('"'))
    counts = {row["Metric Name"]: float(row["Metric Value"].replace(",", "")) for row in rows}
    return counts[DRAM_BYTES] / 1e9, counts[L2_SECTORS] * SECTOR_BYTES / 1e9


def teraflops(raddle: str, flags: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        iterations = ["--warmup-iterations=10", "--profiling-iterations=20"]
        output_of(raddle, "profile", *iterations, f"--output={folder}/run.csv", *flags)
        row = next(csv.DictReader(Path(folder, "run.gemm.csv").read_text().splitlines()))
    return float(row["GFLOPs"]) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--raddle", default="build/bin/raddle")
    raddle = parser.parse_args().raddle

    print("| kernel | order | DRAM to L2, predicted | counted | L2 to shared, predicted | counted | TFLOP/s |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for kernel in KERNELS:
        for order, raster in ORDERS.items():
            flags = [*PROBLEM, f"--kernels={kernel}", *raster]
            pairs = zip(predicted_gigabytes(raddle, flags), counted_gigabytes(raddle, flags), strict=True)
            cells = " | ".join(f"{gigabytes:.1f}" for pair in pairs for gigabytes in pair)
            family, tile = kernel.split("_")[:2]
            print(f"| {family} {tile[:7]} | {order} | {cells} | {teraflops(raddle, flags):.0f} |", flush=True)


if __name__ == "__main__":
    main()
