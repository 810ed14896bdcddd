/* echo_load PORT CONNECTIONS SIZE SECONDS: keep one message in flight on each loopback connection,
 * check every reply, and print round trips a second, p50 and p99 in microseconds.
 * It spins over its sockets, so it makes no call to wait and the server never has to wake it. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KEPT_LATENCIES (1 << 20)
#define STALL_SECONDS 10

struct client {
    int descriptor;
    size_t sent, received;
    double began;
    char *payload;
};

static float latencies[KEPT_LATENCIES];
static char *reply;
static size_t size;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void fail(const char *why) {
    fprintf(stderr, "echo_load: %s\n", why);
    exit(1);
}

/* Read and write what can be; 1 if that completed a round trip. */
static int advance(struct client *client) {
    int completed = 0;
    ssize_t count;
    if (client->sent) {
        count = recv(client->descriptor, reply, size - client->received, MSG_DONTWAIT);
        if (count == 0 || (count < 0 && errno != EAGAIN))
            fail("the server closed a connection");
        if (count > 0 && memcmp(reply, client->payload + client->received, count))
            fail("the server's reply differs from the request");
        if (count > 0 && (client->received += count) == size) {
            client->sent = client->received = 0;
            completed = 1;
        }
    }
    if (client->sent < size) {
        count = send(client->descriptor, client->payload + client->sent, size - client->sent,
                     MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count > 0)
            client->sent += count;
    }
    return completed;
}

static long drive(struct client *clients, int count, double seconds) {
    long trips = 0;
    double start = now(), time = start;
    for (int i = 0; i < count; i++)
        clients[i].began = start;
    while (time - start < seconds || !trips) {
        for (int i = 0; i < count; i++)
            if (advance(&clients[i])) {
                time = now();
                latencies[trips++ % KEPT_LATENCIES] = time - clients[i].began;
                clients[i].began = time;
            }
        if ((time = now()) - clients[0].began > STALL_SECONDS)
            fail("the server has stopped answering");
    }
    return trips;
}

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

int main(int argc, char **argv) {
    if (argc != 5)
        fail("usage: echo_load PORT CONNECTIONS SIZE SECONDS");
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(atoi(argv[1])),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int on = 1, count = atoi(argv[2]);
    double seconds = atof(argv[4]);
    struct client *clients = calloc(count, sizeof *clients);
    reply = malloc(size = atol(argv[3]));
    for (struct client *client = clients; client < clients + count; client++) {
        client->payload = malloc(size);
        for (size_t i = 0; i < size; i++)
            client->payload[i] = rand();
        client->descriptor = socket(AF_INET, SOCK_STREAM, 0);
        setsockopt(client->descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        if (connect(client->descriptor, (struct sockaddr *)&address, sizeof address))
            fail(strerror(errno));
    }
    drive(clients, count, seconds / 10); /* warm up */
    double start = now();
    long trips = drive(clients, count, seconds);
    double rate = trips / (now() - start);
    long kept = trips < KEPT_LATENCIES ? trips : KEPT_LATENCIES;
    qsort(latencies, kept, sizeof *latencies, ascending);
    printf("%f %f %f\n", rate, latencies[kept / 2] * 1e6, latencies[kept * 99 / 100] * 1e6);
    return 0;
}
