from setuptools import find_packages, setup

setup(
    name="reloc_terrain",
    version="0.1.0",
    packages=find_packages(),
    package_data={"": ["*.*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/reloc_terrain"]),
        ("share/reloc_terrain", ["package.xml"]),
    ],
)
