# A collector that takes `pilotlight agent --otlp http://127.0.0.1:4318` and prints what it gets:
#   otelcol --feature-gates=service.profilesSupport --config=otel-collector.yaml

receivers:
  otlp:
    protocols:
      http:
        endpoint: 127.0.0.1:4318

exporters:
  debug:

service:
  pipelines:
    profiles:
      receivers: [otlp]
      exporters: [debug]
