version: v2
lint:
  use:
    - STANDARD
  # An RPC answers with the thing itself, as in Google's API design guide: every call that yields a
  # task yields the one `Task`, which is also the JSON that users see. Requests keep the standard names.
  except:
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
# Only additions are allowed. `.ci/protos` compares with the released protos.
breaking:
  use:
    - FILE
  # Peers agree on features before they call, and an empty reply that gains fields is the same on the wire.
  ignore_only:
    RPC_SAME_RESPONSE_TYPE:
      - envlink/v1/peer.proto
