name: tools
channels: [conda-forge, nodefaults]
dependencies: [tree, libzlib>=1.2]
