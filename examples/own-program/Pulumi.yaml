name: own-program
description: A lane as one resource of a Pulumi program of your own
runtime: nodejs
