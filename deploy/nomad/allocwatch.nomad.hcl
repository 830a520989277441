# Two replicas of the service. docs/deploying.md gives the policy and the variable that they need first.

variable "url" {
  description = "Where the nodes can download the executable"
  type        = string
}

variable "sha256" {
  description = "The executable's checksum"
  type        = string
}

variable "agent_url" {
  description = "Where each node's agent is; empty to do without agents"
  type        = string
  default     = "http://{address}:4657"
}

variable "port" {
  description = "A fixed port on each replica's node, which enforcing agents need; 0 for any"
  type        = number
  default     = 0
}

variable "memory" {
  description = "For each replica, in MB. docs/operating.md says how much a cluster needs"
  type        = number
  default     = 512
}

variable "namespace" {
  description = "The operator's namespace, which no cluster policy selects by a pattern"
  type        = string
  default     = "allocwatch"
}

job "allocwatch" {
  namespace = var.namespace

  update {
    max_parallel = 1
    auto_revert  = true
  }

  group "serve" {
    count = 2

    spread {
      attribute = "${node.unique.id}"
    }

    network {
      port "http" {
        static = var.port
      }
    }

    service {
      name     = "allocwatch"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/readyz"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "serve" {
      driver = "exec"

      artifact {
        source      = var.url
        destination = "local/allocwatch"
        mode        = "file"
        options {
          checksum = "sha256:${var.sha256}"
        }
      }

      config {
        command  = "local/allocwatch"
        args     = ["serve"]
        cap_drop = ["all"]
      }

      # Sets NOMAD_TOKEN to the task's workload identity.
      identity {
        env = true
      }

      env {
        NOMAD_ADDR           = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        ALLOCWATCH_LISTEN    = "0.0.0.0:${NOMAD_PORT_http}"
        ALLOCWATCH_AGENT_URL = var.agent_url
        # Left alone, Node gives its heap only half of the task's memory.
        NODE_OPTIONS = "--max-old-space-size=${floor(var.memory * 0.75)}"
      }

      # Each item of the variable becomes an environment variable.
      template {
        destination = "secrets/env"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/allocwatch" }}{{ range .Tuples }}
          {{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}
        EOT
      }

      resources {
        cpu    = 500
        memory = var.memory
      }
    }
  }
}
