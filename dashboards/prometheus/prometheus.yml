# A Prometheus configuration for pilotlight. The alert for an agent that is down expects this job
# name.

global:
  scrape_interval: 30s
  evaluation_interval: 1m

rule_files:
  - rules.yml

scrape_configs:
  - job_name: pilotlight
    static_configs:
      - targets: ["127.0.0.1:7411"]
    # Functions and watches, which the dashboards and the regression alert need, go only to a
    # trusted client. Give each agent metrics-token-file, and Prometheus a copy of that token:
    # authorization:
    #   credentials_file: /etc/prometheus/pilotlight-token
    # For agents with tls-cert:
    # scheme: https
    # tls_config:
    #   ca_file: /etc/prometheus/pilotlight-ca.pem
