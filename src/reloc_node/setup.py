from pathlib import Path

from setuptools import find_packages, setup


def list_shared_files(directory: str) -> tuple[str, list[str]]:
    files = [
        str(path) for path in Path(directory).glob("*.*") if path.name != "render.launch.py"
    ]  # that is reloc_sim's
    return f"share/reloc_node/{directory}", files


setup(
    name="reloc_node",
    version="0.1.0",
    packages=find_packages(),
    package_data={"": ["*.*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/reloc_node"]),
        ("share/reloc_node", ["package.xml"]),
        *map(list_shared_files, ["launch", "params"]),
    ],
    entry_points={
        "console_scripts": [
            "atrium_map = reloc_node.demo.atrium_map:main",
            "relocalizer = reloc_node.relocalizer.node:main",
            "ekf_gate = reloc_node.fusion.nodes.ekf_gate:main",
            "initializer = reloc_node.fusion.nodes.initializer:main",
            "paths = reloc_node.simulation.paths:main",
            "simulated_robot = reloc_node.simulation.simulated_robot:main",
        ]
    },
)
