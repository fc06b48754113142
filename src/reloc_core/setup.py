from setuptools import find_packages, setup

setup(
    name="reloc_core",
    version="0.1.0",
    packages=find_packages(),
    package_data={"": ["*.*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/reloc_core"]),
        ("share/reloc_core", ["package.xml"]),
    ],
)
