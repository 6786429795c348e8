sources:
  - name: raw
    tables:
      - name: calendar
      - name: employee
      - name: industry
      - name: tax_rate
      - name: trade_type
      - name: prospect
      - name: customer_action
      - name: account_action
      - name: company_record
      - name: security_record
      - name: financial_record
      - name: daily_market
      - name: trade
      - name: trade_history
      - name: holding_history
      - name: cash_transaction
      - name: watch_history
