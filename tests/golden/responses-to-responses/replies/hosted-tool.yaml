# A hosted tool's item and events pass through; a ping does not.
upstream_reply:
- {type: response.created, response: {id: resp_up, model: upstream-model, status: in_progress}}
- type: response.output_item.added
  output_index: 0
  item: {type: web_search_call, id: ws_up, status: in_progress, action: {type: search, query: rain}}
- {type: ping}
- {type: response.web_search_call.searching, output_index: 0, item_id: ws_up}
- type: response.output_item.done
  output_index: 0
  item: &search {type: web_search_call, id: ws_up, status: completed, action: {type: search, query: rain}}
- {type: response.completed, response: {status: completed, output: [*search]}}
--- # expected
events:
- response.created: {response: {}}
- response.in_progress: {response: {}}
- response.output_item.added:
    output_index: 0
    item:
      type: web_search_call
      id: ws_up
      status: in_progress
      action: {type: search, query: rain}
- response.web_search_call.searching: {output_index: 0}
- response.output_item.done:
    output_index: 0
    item:
      type: web_search_call
      id: ws_up
      status: completed
      action: {type: search, query: rain}
- response.completed: {response: {status: completed, completed_at: NOW, output: [ws_up], usage: ZEROS}}
