"""Skills and memory. The gate is the only way in, and the catalog the only way out.

The gate validates a change, stores it by digest and appends a signed record to the ledger. The catalog
returns only bytes that match a digest which the verified ledger says that the reader may have.
"""
