from setuptools import find_packages, setup

setup(
    name="reloc_cli",
    version="0.1.0",
    packages=find_packages(),
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/reloc_cli"]),
        ("share/reloc_cli", ["package.xml"]),
    ],
    entry_points={"console_scripts": ["reloc = reloc_cli.cli:main"]},
)
