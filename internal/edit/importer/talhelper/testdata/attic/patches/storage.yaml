machine:
  nodeLabels:
    role: "{{ .MachineConfig.MachineType | upper }}"
