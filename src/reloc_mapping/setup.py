from setuptools import find_packages, setup

setup(
    name="reloc_mapping",
    version="0.1.0",
    packages=find_packages(),
    package_data={"": ["*.*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/reloc_mapping"]),
        ("share/reloc_mapping", ["package.xml"]),
    ],
)
