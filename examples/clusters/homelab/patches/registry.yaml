apiVersion: v1alpha1
kind: RegistryAuthConfig
name: registry.example.com
username: ${{ cluster.name }}
password: ${{ secrets.registryPassword }}
