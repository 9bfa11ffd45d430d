// A hybrid search with a filter and a facet, from Node 26 with no dependencies.
//
//     splade-os serve articles
//     node search.mjs http://127.0.0.1:8000 http://127.0.0.1:9200 articles "heart attack"
//
// The index needs a numeric `year` and a keyword `topic`. The cluster's answer is printed as JSON.

async function post(url, body) {
  const response = await fetch(url, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body,
    signal: AbortSignal.timeout(30_000),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(`${url} answered ${response.status}: ${text}`);
  return text;
}

async function search(service, cluster, index, text) {
  const options = {
    text,
    mode: "hybrid",
    filter: { range: { year: { gte: 2020 } } },
    // Aggregations also turn on the total and the relevance cutoff.
    aggs: { topics: { terms: { field: "topic" } } },
  };
  const body = await post(`${service}/request`, JSON.stringify(options));
  // Otherwise a failed shard would give a 200 with some of the hits missing.
  const url = `${cluster}/${encodeURIComponent(index)}/_search?allow_partial_search_results=false`;
  return JSON.parse(await post(url, body));
}

const args = process.argv.slice(2);
if (args.length !== 4) {
  console.error("Usage: node search.mjs SERVICE_URL CLUSTER_URL INDEX TEXT");
  process.exit(2);
}
try {
  console.log(JSON.stringify(await search(...args), null, 2));
} catch (error) {
  console.error(error.cause ? `${error.message}: ${error.cause.message}` : error.message);
  process.exitCode = 1;
}
