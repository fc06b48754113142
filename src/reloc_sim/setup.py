from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="reloc_sim",
    version="0.1.0",
    packages=find_packages(),
    package_data={"": ["*.*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/reloc_sim"]),
        ("share/reloc_sim", ["package.xml"]),
        ("share/reloc_sim/launch", [str(path) for path in Path("launch").glob("render.launch.py")]),
    ],
)
