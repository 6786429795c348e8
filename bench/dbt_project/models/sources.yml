sources:
  - name: raw
    tables: [{name: orders}, {name: visits}, {name: customers}]
