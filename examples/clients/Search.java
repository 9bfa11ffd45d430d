// A hybrid search with a filter and a facet, from Java 25 with the JDK alone.
//
//     splade-os serve articles
//     java Search.java http://127.0.0.1:8000 http://127.0.0.1:9200 articles "heart attack"
//
// The index needs a numeric `year` and a keyword `topic`. The cluster's answer is printed as JSON.

import static java.nio.charset.StandardCharsets.UTF_8;

import module java.net.http;

// By default the client asks to upgrade to HTTP/2, which the service does not speak.
final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

// Aggregations also turn on the total and the relevance cutoff.
final String OPTIONS = """
    {
      "text": %s,
      "mode": "hybrid",
      "filter": {"range": {"year": {"gte": 2020}}},
      "aggs": {"topics": {"terms": {"field": "topic"}}}
    }""";

void main(String[] args) throws InterruptedException {
    if (args.length != 4) {
        System.err.println("Usage: java Search.java SERVICE_URL CLUSTER_URL INDEX TEXT");
        System.exit(2);
    }
    try {
        // System.out has the terminal's encoding, and JSON is UTF-8.
        new PrintStream(System.out, true, UTF_8).println(search(args[0], args[1], args[2], args[3]));
    } catch (IOException error) {
        System.err.println(error);
        System.exit(1);
    }
}

String search(String service, String cluster, String index, String text)
        throws IOException, InterruptedException {
    String body = post(service + "/request", OPTIONS.formatted(jsonString(text)));
    // Otherwise a failed shard would give a 200 with some of the hits missing.
    String path = "/" + URLEncoder.encode(index, UTF_8) + "/_search?allow_partial_search_results=false&pretty";
    return post(cluster + path, body);
}

String post(String url, String body) throws IOException, InterruptedException {
    HttpRequest request = HttpRequest.newBuilder(URI.create(url))
            .header("Content-Type", "application/json")
            .timeout(Duration.ofSeconds(30))
            .POST(HttpRequest.BodyPublishers.ofString(body, UTF_8))
            .build();
    HttpResponse<String> response = HTTP.send(request, HttpResponse.BodyHandlers.ofString(UTF_8));
    if (response.statusCode() != 200) {
        throw new IOException(url + " answered " + response.statusCode() + ": " + response.body());
    }
    return response.body();
}

/** The text as a JSON string. The JDK has no JSON writer; use your application's if it has one. */
String jsonString(String text) {
    StringBuilder json = new StringBuilder("\"");
    for (char c : text.toCharArray()) {
        if (c < ' ' || c > '~' || c == '"' || c == '\\') {
            json.append("\\u%04x".formatted((int) c));
        } else {
            json.append(c);
        }
    }
    return json.append('"').toString();
}
