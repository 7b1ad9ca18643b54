# Prometheus settings for one Ottla cluster. List every node, controllers too.
# The alerts and the dashboard take each job whose name starts with "ottla" for a cluster.
# A node with logins or ACLs answers other hosts with 403, until you set its ottla.metrics.listen.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: ottla
    static_configs:
      - targets: ["localhost:9644"]
