apiVersion: 1

providers:
  - name: Tensorhold
    folder: Tensorhold
    type: file
    options:
      path: /etc/tensorhold/dashboards
