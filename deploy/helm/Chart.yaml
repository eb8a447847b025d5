apiVersion: v2
name: pilotlight
description: An always-on profiler on every node, and one page over them all
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
