# The sandbox image with SWE-ReX's server added. Every contender runs in this one image.
FROM leasebox-sandbox:dev
USER 0
RUN pip install --quiet --root-user-action ignore swe-rex==1.4.0
USER 1000:1000
