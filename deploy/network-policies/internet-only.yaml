# The job "crawler" may reach the internet and its node's resolver, but nothing inside.
#   allocwatch policy apply internet-only.yaml --wait
select: { job: crawler }
egress:
  - to: [own-node]
    ports: [53, 53/udp]
  # If your own machines have public addresses, as is usual in IPv6, add their ranges under `except`.
  - to:
      - cidr: 0.0.0.0/0
        except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16, 198.18.0.0/15]
      - cidr: 2000::/3
