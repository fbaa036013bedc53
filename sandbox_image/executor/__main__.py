import sys

from sandbox_image.executor.server import main

main(sys.argv[1:])
